"""Labels for a grid whose `key` names several axes."""

import pandas as pd
import pytest


@pytest.mark.parametrize("key", [["a.id", "b.id"], ["b.id", "a.id"]])
def test_a_label_stays_on_its_pair_and_serves_each_variant(make, names, key):
    names["essays"] = pd.DataFrame({"id": ["x", "y", "z"], "text": ["one", "two", "three"]})
    axes = {"a": "essays", "judge": ["kind", "harsh"], "b": "essays"}
    (plan := make({"t": {"for_each": axes, "key": key, "prompt": "{{ judge }} {{ a.text }} {{ b.text }}"}})).run()
    table = plan["t"]
    plan.add_labels("t", table.result[(table.id == "y") & (table.id_b == "z")].head(1), by="me")
    for _ in range(2):
        labelled = plan["t"].join(plan.labels("t"), how="inner")
        assert labelled[["id", "judge", "id_b"]].to_numpy().tolist() == [["y", "kind", "z"], ["y", "harsh", "z"]]
        names["essays"] = names["essays"][::-1]
        plan.run()


def test_a_table_may_have_a_key_of_several_columns(make, names):
    names["rows"] = pd.DataFrame({"site": ["p", "p", "q"], "n": [1, 2, 1]})
    (plan := make({"t": {"for_each": "rows", "key": ["site", "n"], "prompt": "Go."}})).run()
    plan.add_labels("t", pd.Series({1: "yes"}), by="me")
    assert plan.labels("t").gold_unit.to_dict() == {1: "p,2"}
