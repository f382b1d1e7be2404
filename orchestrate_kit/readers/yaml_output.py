"""A plan back as the text of the plan language."""

from typing import Any

import yaml

from orchestrate_kit.core.spec import Document


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(document: Document) -> str:
    return data_as_yaml(document.model_dump(mode="json", exclude_unset=True))


def data_as_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
