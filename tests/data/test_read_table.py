import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mltoolkit as mt
from mltoolkit.cli import main

RNG = np.random.RandomState(0)
TABLE = pd.DataFrame(
    {
        "area": RNG.uniform(500, 3000, 40).round(1),
        "town": RNG.choice(["Málaga", "New York", "Oslo"], 40),
        "rooms": np.where(np.arange(40) % 9 == 4, np.nan, RNG.randint(1, 7, 40)),
        "Price": RNG.uniform(1, 9, 40).round(2),
    }
)
CSV = TABLE.to_csv(index=False, lineterminator="\n")


def write_and_read(tmp_path, content, target="Price", **options):
    if isinstance(content, str):
        content = content.encode()
    (tmp_path / "homes.csv").write_bytes(content)
    return mt.read_table(tmp_path / "homes.csv", target, **options)


def assert_matches_table(data):
    assert data.fingerprint == mt.Dataset(TABLE.drop(columns="Price"), TABLE["Price"]).fingerprint, data


@given(
    sep=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    missing_marker=st.sampled_from(["NA", "?", "n/a", "-"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Homes sold, 2024\n\n", "Report\nPrice list\n"]),
    index=st.booleans(),
    target=st.sampled_from(["Price", "PRICE", -1]),
)
def test_every_dialect_gives_the_same_dataset(
    tmp_path_factory, sep, decimal, missing_marker, line_ending, encoding, title, index, target
):
    lines = TABLE.to_csv(sep=sep, decimal=decimal, na_rep=missing_marker, index=index, lineterminator="\n").splitlines()
    text = title + "\n".join([*lines[:7], "", *lines[7:], ""])
    assert_matches_table(
        write_and_read(tmp_path_factory.getbasetemp(), text.replace("\n", line_ending).encode(encoding), target)
    )


@pytest.mark.parametrize(
    "content",
    [
        CSV.replace(",", " , "),
        CSV.replace("\n", ",\n"),
        CSV.replace("\n", ",\n", 1),
        "Homes,,,\n,,,\n" + CSV + ",,,\nSource: the land registry\n",
        CSV + "Total,,120,200.5\n",
        CSV.replace("Oslo", "OSLO", 2),
        "\n".join([*CSV.splitlines()[:9], CSV.splitlines()[0], *CSV.splitlines()[9:]]),
        TABLE.assign(area=TABLE["area"].map("${:,.2f}".format)).to_csv(index=False),
        TABLE.assign(area=TABLE["area"].map("{:,.2f} €".format).str.translate(str.maketrans(",.", ".,"))).to_csv(
            index=False, sep=";", decimal=","
        ),
        TABLE.assign(area=TABLE["area"].map("{} m²".format)).to_csv(index=False),
        TABLE.to_csv(index_label=False),
        TABLE.to_csv(index=False, header=False),
    ],
)
def test_irregular_formatting_gives_the_same_dataset(tmp_path, content):
    assert_matches_table(write_and_read(tmp_path, content, -1))


def test_workbooks_and_multiple_targets(tmp_path):
    TABLE.to_excel(tmp_path / "homes.xlsx", startrow=2, startcol=1, index=False)
    assert_matches_table(mt.read_table(tmp_path / "homes.xlsx", "price"))
    assert mt.read_table(tmp_path / "homes.xlsx", ["price", 0]).targets.names == ["Price", "area"]
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        TABLE[:9].to_excel(writer, sheet_name="old")
        TABLE.to_excel(writer, sheet_name="new")
    with pytest.raises(ValueError, match="'old', 'new'"):
        mt.read_table(tmp_path / "two.xlsx", "Price")
    assert_matches_table(mt.read_table(tmp_path / "two.xlsx", "Price", sheet="new"))


def test_non_feature_columns_are_dropped_with_a_reason_unless_roles_keeps_them(tmp_path):
    days = pd.date_range("2024-01-25", periods=8).repeat(5)
    extra_columns = {
        "home_id": np.arange(40) * 7 + 100,
        "n": np.arange(40),
        "sold": days,
        "seen": days.strftime("%d %b %Y"),
    }
    text = TABLE.assign(**extra_columns, notes=[f"a view of hill {n}" for n in range(40)], blank=np.nan).to_csv(
        index=False
    )
    data = write_and_read(tmp_path, text)
    assert_matches_table(data)
    assert data.columns["note"].tolist()[3:] == [
        "row numbers or ids",
        "row numbers",
        "dates",
        "dates",
        "ids or free text: 40 distinct values",
        "empty",
    ]
    data = write_and_read(tmp_path, text, roles={"sold": "number", "Rooms": "category", "area": "ignore"})
    assert list(data.train.x) == ["town", "rooms", "sold"]
    assert data.inputs.categories["rooms"] == list("123456")
    run = mt.train(mt.mlp(), data, epochs=1)
    assert run.predict({"town": "Oslo", "rooms": 2, "sold": "1970-01-11"}) == run.predict(
        {"town": "oslo", "rooms": 2.0, "sold": 10}
    )


def test_integer_labels_keep_their_dtype_with_missing_values(tmp_path):
    data = write_and_read(tmp_path, CSV, "rooms")
    assert data.classes.dtype.kind == "i"
    assert "4 rows without a target" in repr(data)


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (CSV.replace(str(TABLE["area"][5]), "big"), "Price", "'area'.*row 7 has 'big'"),
        (CSV.replace(f",{TABLE['Price'][5]}\n", ",unsold\n"), "Price", "'Price'.*row 7 has 'unsold'"),
        (CSV, "Prize", "Did you mean 'Price'"),
        (CSV, 9, "the 4 columns"),
        (CSV.replace("New York", "New York, NY", 1), "Price", "differ in length.*has 5"),
        (CSV.replace(",New York", "", 1), "Price", "differ in length.*has 3"),
        ("Some prose\n\n" + "1.5 2 3 4 5\n  6 7\n" * 20, -1, "differ in length.*line 4 has 2"),
        ("a;b\n" + "1,234;5\n2,500;6\n" * 9, "b", 'decimal=","'),
        ("a,a,b\n" + "1,2,3\n" * 9, "b", "More than one column"),
        ("", -1, "empty"),
        ("a,b\n", "b", "no rows"),
        (bytes(range(256)) * 9, -1, "Cannot read"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_error_names_the_cause_of_ambiguous_or_malformed_input(tmp_path, content, target, message):
    with pytest.raises(ValueError, match=message):
        write_and_read(tmp_path, content, target)


def test_memory_map_is_read_one_batch_at_a_time(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (60_000, 400))
    y = RNG.standard_normal(60_000)
    x[:, 0] = y
    tracemalloc.start()
    run = mt.train(mt.mlp(), mt.Dataset(x, y), epochs=1, batch_size=256, lr=0.05)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < x.nbytes / 5
    assert run.evaluate()["r2"] > 0.99


def test_cli_trains_compares_and_predicts_in_file_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = TABLE.dropna().replace({"Oslo": "=Oslo()"})
    table.to_csv("homes.csv", index=False)
    assert main(["compare", "homes.csv", "--target", "-1", "--epochs", "1", "--seeds", "1"]) == 0
    assert main(["train", "homes.csv", "--target", "town", "--lr", "0.05"]) == 0
    assert "Task: classification of 'town'" in capsys.readouterr().out
    table.drop(columns="town").iloc[::-1, ::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", index=False)
    assert main(["predict", "homes.safetensors", "new.csv", "--probabilities"]) == 0
    output = pd.read_csv(io.StringIO(capsys.readouterr().out))
    expected = mt.load("homes.safetensors").predict(table[::-1])
    assert "=Oslo()" in expected
    assert output["prediction"].tolist() == [label.replace("=", "'=") for label in expected]
    assert main(["predict", "homes.safetensors", "new.csv", "--out", "new.csv"]) == 1
    assert main(["train", "homes.csv"]) == 1
    assert "--target" in capsys.readouterr().err


def test_predict_reads_a_file_as_read_table_does(tmp_path, capsys):
    path = tmp_path / "flats.csv"
    checkpoint_path = str(tmp_path / "run")
    path.write_text("Flats\nfee;rent\n" + "".join(f"{n % 7}%;{n},5\n" for n in range(60)))
    run = mt.train(mt.mlp(), mt.read_table(path, "rent"), epochs=1, checkpoint=checkpoint_path)
    np.testing.assert_allclose(run.predict(path), run.predict({"fee": np.arange(60) % 7 / 100}))
    assert main(["predict", checkpoint_path, str(path), "--out", str(tmp_path / "out.xlsx")]) == 1
    assert main(["train", "iris", "--out", str(tmp_path / "model.onnx")]) == 1
    assert "mltoolkit export" in capsys.readouterr().err
    assert len(list(tmp_path.iterdir())) == 2
