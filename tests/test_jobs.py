"""Two whole jobs, with real files and processes and scripted replies."""

import base64
import re
import sys
from pathlib import Path

import pytest
from helpers import called

from orchestrate_kit.testing import ToolCall, Turns

ABLATION = """
tasks:
  code:
    for_each: {variant: [double, square, halve]}
    prompt: Change score() in model.py to {{ variant }} its input.
    tools: [read, edit]
    workspace: {copy: repo}
    check:
      shell: "{{ python }} -m pytest -q -p no:cacheprovider"
  train:
    for_each: {code: code, seed: seeds}
    concurrency: 1
    shell: |
      mkdir {{ lock }} && echo >> {{ lock }}.log
      cd {{ code.task_folder }} && {{ python }} -c "import model; print(model.score({{ seed }}))"
      rmdir {{ lock }}
    output: float
  means:
    python: means
"""
BODIES = {"double": "x * 2", "square": "x * x", "halve": "x / 2"}


def test_an_ablation_in_private_copies_and_two_more_seeds(make, api, names):
    def coder(request):
        variant = re.search(r"to (\w+) its", request.prompt)[1]
        body = BODIES[variant] if variant != "square" or "1 failed" in request.prompt else "-1"
        return Turns(
            ToolCall("read", path="model.py"), ToolCall("edit", path="model.py", old="x  # here", new=body), "Done."
        )

    Path("repo").mkdir()
    Path("repo/model.py").write_text(original := "def score(x):\n    return x  # here\n")
    Path("repo/test_model.py").write_text("import model\ndef test_positive():\n    assert model.score(3) > 0\n")
    api.script = coder
    names |= {"python": sys.executable, "seeds": [1, 3], "lock": str(Path("lock").resolve())}
    names["means"] = lambda train: train.result.groupby([code.variant for code in train.code]).mean().to_dict()
    plan = make(ABLATION)
    assert plan.run().results["means"] == {"double": 4, "square": 5, "halve": 1}
    assert (len(called(api)), Path("repo/model.py").read_text()) == (4, original)
    assert "x / 2" in (plan.folder("variant=halve") / "model.py").read_text()

    names["seeds"] = [1, 3, 5, 7]
    assert plan.run().results["means"] == {"double": 8, "square": 21, "halve": 2}
    assert (len(called(api)), len(Path("lock.log").read_text())) == (4, 6 + 6)


def pdf(words):
    """One page that says `words`."""
    page = f"BT /F1 12 Tf 72 720 Td ({words}) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R>>",
        f"<</Length {len(page)}>>stream\n{page}\nendstream",
    ]
    body = "".join(f"{n} 0 obj{text}endobj\n" for n, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def test_a_long_report_splits_itself_reads_pdfs_and_combines_the_parts(make, api):
    def section(request):
        documents = [
            block["source"]["data"] for block in request.body["messages"][0]["content"] if block["type"] == "document"
        ]
        return f"{request.task} cites " + " and ".join(
            re.search(rb"\((.*)\)", base64.b64decode(data))[1].decode() for data in documents
        )

    def combine(request):
        text = "\n".join(re.findall(r"report/\w+ cites .*", request.prompt))
        return Turns(ToolCall("write", path="report.md", content=text), "Written.")

    Path("papers").mkdir()
    for name in "ab":
        Path(f"papers/{name}.pdf").write_bytes(pdf(f"finding {name}"))
    sections = [ToolCall("spawn_subtask", name=name, prompt=f"Write the {name}.") for name in ("methods", "results")]
    api.script = {"report": Turns(sections, "Two sections."), "report/combine": combine, "report/*": section}
    report = {
        "prompt": "Review.",
        "files": "papers/*.pdf",
        "tools": "write",
        "produces": "report.md",
        "success": "It cites both.",
    }
    plan = make({"report": report, "copy": {"shell": "cat {{ report | folder }}/report.md"}})
    expected = "report/methods cites finding a and finding b\nreport/results cites finding a and finding b"
    assert plan.run().results["copy"] == expected
    assert expected in next(request.prompt for request in api.requests if request.is_judge)
    assert plan.log.cost.sum() == pytest.approx(plan.run().spent)
    Path("papers/b.pdf").write_bytes(pdf("finding c"))
    assert "`papers/b.pdf` changed" in plan.why("report")
    assert "finding c" in plan.run().results["copy"]
