"""Headers, units, column roles, file formats and size limits, and prediction with the training file's schema."""

import gzip
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mltoolkit as mt
from mltoolkit.data import file_contents
from mltoolkit.data.counters import check_counter_columns
from mltoolkit.data.tables.schema import TableSchema


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rng():
    return np.random.RandomState(0)


def write_lines(lines, path="train.csv", encoding="utf-8"):
    with open(path, "w", encoding=encoding) as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def write_column(cells, name="value"):
    return write_lines([f"{name};other;y", *(f"{cell};{index % 3};{index}.5" for index, cell in enumerate(cells))])


def read_samples(path, target="y", **options):
    """Return the features and targets in file order."""
    split = mt.read_table(path, target, validation=0, test=0, **options).train
    order = np.argsort(split.rows)
    return split.x.iloc[order], split.y[order]


def train_and_reload(path, target="y", **options):
    mt.train(mt.mlp(4), mt.read_table(path, target, **options), epochs=1).save("run.safetensors")
    return mt.load("run.safetensors")


@pytest.mark.parametrize("header_cells", [[2019, 2020], [2020, 2015, 2010], [400, 402, 404, 406, 408]])
def test_numeric_header(rng, header_cells):
    table = pd.DataFrame(rng.uniform(1, 9, (30, len(header_cells))).round(2), columns=header_cells)
    table.to_csv("train.csv", index=False)
    x, y = read_samples("train.csv", -1)
    assert list(x) == [str(cell) for cell in header_cells[:-1]]
    np.testing.assert_array_equal(y, table[header_cells[-1]])


def test_decimal_commas_are_not_separators():
    lines = [f"{index % 7},5;Oslo;flat;{index % 3};{index},25" for index in range(30)]
    _, y = read_samples(write_lines(["area;town;kind;rooms;y", *lines]))
    np.testing.assert_array_equal(y, np.arange(30) + 0.25)


def test_years_in_every_row_are_data():
    path = write_lines(f"{1950 + index % 7},{1960 + index % 5},kind{index % 2}" for index in range(30))
    assert len(read_samples(path, -1)[1]) == 30


@pytest.mark.parametrize(
    ("cells", "options", "expected_count"),
    [
        (["AA", "Aa", "aa"], {}, 3),
        (["AaBb", "AABB", "aabb"], {}, 3),
        (["Male", "male", "FEMALE", "female"], {}, 2),
        (["no", "No", "yes"], {}, 2),
        (["Co", "CO", "Fe"], {"case_sensitive": True}, 3),
        (["Co", "CO", "Fe"], {"case_sensitive": False}, 2),
        (["NA", "EU", "AS"], {"na_values": {"value": []}}, 3),
        (["7", "007", "12"], {"roles": {"value": "category"}}, 3),
        (["02134", "10001", "94110"], {}, 3),
    ],
)
def test_category_count(cells, options, expected_count):
    data = mt.read_table(write_column(cells * 12), "y", **options)
    assert len(data.inputs.categories["value"]) == expected_count


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["Co", "CO", "Fe"] * 9, "'Co', 'CO'.*case_sensitive"),
        ([f"{20 + index}k" for index in range(20)] + ["45000"], "'value' mixes units: '20k' and '45000'"),
        ([f"{index}k" for index in range(1, 20)] + list(range(900, 920)), "mixes units"),
        ([f"{index}%" for index in range(20)] + ["12"], "mixes units"),
        ([f"{index} kg" for index in range(1, 20)] + ["800"], "mixes units"),
        ([f"{index} {unit}" for index in range(9) for unit in ("mm", "cm")], "mixes units"),
        (["$5", "€6"] * 9, "mixes units"),
    ],
)
def test_ambiguous_column_is_rejected(cells, message):
    with pytest.raises(ValueError, match=message):
        mt.read_table(write_column(cells), "y")
    assert "value" not in read_samples("train.csv", roles={"value": "ignore"})[0]


def test_na_values_apply_before_units_are_inferred():
    cells = [f"{index}%" for index in range(20)] + ["-99", "unknown"]
    x, _ = read_samples(write_column(cells), na_values=[-99, "unknown"])
    np.testing.assert_allclose(x["value"], [*np.arange(20) / 100, np.nan, np.nan])


def test_eurostat_flags():
    cells = ["1.5 ", ": ", "2.5 p", "3.5 be", ": c", "4.5 "] * 4
    rows = [f"PC,R{index}\t{cell}\t{index}.5 e" for index, cell in enumerate(cells)]
    x, y = read_samples(write_lines(["unit,geo\\TIME_PERIOD\t2020 \t2021 ", *rows]), "2021")
    np.testing.assert_array_equal(x["2020"], [1.5, np.nan, 2.5, 3.5, np.nan, 4.5] * 4)
    np.testing.assert_array_equal(y, np.arange(24) + 0.5)


@pytest.mark.parametrize(
    ("name", "values", "expected_role"),
    [
        ("Postal Code", np.tile([10001, 60614, 94110], 20), "category"),
        ("salary", np.tile([10001, 60614, 94110], 20), "number"),
        ("patient", np.arange(500, 680, 3), "ignore"),
        ("year", np.arange(1960, 2020), "number"),
        ("x", np.arange(60), "number"),
    ],
)
def test_inferred_role(rng, name, values, expected_role):
    data = mt.Dataset(pd.DataFrame({name: values, "noise": rng.randn(60)}), rng.randn(60))
    assert data.roles[name][0] == expected_role


def test_counter_is_rejected_only_if_the_target_is_sorted_along_it(rng):
    counter = np.sort(rng.choice(np.arange(700, 1000), 200, replace=False))
    frame = pd.DataFrame({"visit": counter, "noise": rng.randn(200)})
    roles = dict.fromkeys(frame, ("number", ""))
    labels = np.repeat(["a", "b"], 100)
    shuffled = rng.permutation(200)
    for y, task in (labels, "classification"), (np.sort(rng.randn(200)), "regression"):
        check_counter_columns(frame, roles, np.arange(200), y[shuffled], task)
        check_counter_columns(frame, roles | {"visit": ("number", "as asked")}, np.arange(200), y, task)
        for order in np.arange(200), shuffled:
            with pytest.raises(ValueError, match=r"'visit'.*roles="):
                check_counter_columns(frame.iloc[order], roles, np.arange(200), y[order], task)
    for y in np.log(counter), np.sin(counter / 20), counter + 5 * rng.randn(200):
        check_counter_columns(frame, roles, np.arange(200), y, "regression")


@pytest.mark.parametrize("dtype", [np.int16, np.float64])
def test_masked_elements_are_missing(rng, dtype):
    x = np.ma.masked_equal(rng.randint(0, 9, (40, 3)).astype(dtype), 4)
    y = rng.randn(40)
    expected = np.where(x.mask, np.nan, x.data)
    for masked in x, list(x):
        split = mt.Dataset(masked, y).train
        np.testing.assert_array_equal(split.x, expected[split.rows])


@pytest.mark.parametrize(
    ("cells", "new_cell", "expected"),
    [
        ([f"{index},25" for index in range(30)], "2,345", 2.345),
        ([f"{index},25" for index in range(30)], "2.5", 2.5),
        ([f"{index} mm" for index in range(30)], "12 mm", 12),
        ([f"{index}%" for index in range(30)], "12%", 0.12),
        (["007", "A1", "B2"] * 10, "007", "007"),
        (["1.10", "beta", "rc"] * 10, "1.10", "1.10"),
    ],
)
def test_prediction_file_is_parsed_like_the_training_file(cells, new_cell, expected):
    lines = [f"{cell};{index % 3};{index * 1000}" for index, cell in enumerate(cells)]
    run = train_and_reload(write_lines(["value;other;y", *lines]), task="regression")
    actual = run.predict(write_lines(["other,value", f'1,"{new_cell}"'], "new.csv"))
    np.testing.assert_array_equal(actual, run.predict({"value": expected, "other": 1}))


@pytest.mark.parametrize(("unit", "new_cell"), [(" mm", "4 cm"), ("%", "12"), ("k", "45000"), ("", "12%"), ("€", "$4")])
def test_prediction_file_in_another_unit_is_rejected(unit, new_cell):
    run = train_and_reload(write_column([f"{index * 7 % 30}{unit}" for index in range(30)]))
    with pytest.raises(ValueError, match=r"'value' has .* but the training file had"):
        run.predict(write_lines(["value;other", f"{new_cell};1"], "new.csv"))


def test_prediction_file_without_header_is_matched_by_column_index(rng):
    values = rng.uniform(1, 9, (30, 3)).round(2)
    run = train_and_reload(write_lines(f"{y},{index},{a},{b}" for index, (y, a, b) in enumerate(values)), 0)
    expected = run.predict({"2": 2.5, "3": 3.5})
    for line in "9.5,7,2.5,3.5", "?,7,2.5,3.5", "7,2.5,3.5", "2.5,3.5":
        np.testing.assert_array_equal(run.predict(write_lines([line], "new.csv")), expected)
    with pytest.raises(ValueError, match="5 columns"):
        run.predict(write_lines(["1,2,3,4,5"], "new.csv"))


def test_prediction_file_uses_the_training_encoding_and_na_values():
    lines = [f"{['Москва', 'Тверь'][index % 2]},{index % 7},{index}.5" for index in range(30)]
    path = write_lines(["town,size,y", *lines], encoding="cp1251")
    run = train_and_reload(path, encoding="cp1251", na_values="нет")
    with pytest.warns(UserWarning, match="size"):
        actual = run.predict(write_lines(["town,size", "Тверь,нет"], "new.csv", "cp1251"))
        np.testing.assert_array_equal(actual, run.predict({"town": "Тверь", "size": np.nan}))


@pytest.mark.slow
def test_arff():
    pytest.importorskip("scipy")
    header = ["% comment", "@RELATION r", "@attribute 'leaf size' real", "@attribute note string"]
    header += ["@attribute town {Oslo,'São Paulo, SP'}", "@attribute y {1,2}", "@DATA"]
    x, y = read_samples(write_lines(header + ["1.5,a,Oslo,1", "% comment", "?,b,'São Paulo, SP',2"] * 9, "a.arff"))
    np.testing.assert_array_equal(x["leaf size"], [1.5, np.nan] * 9)
    assert x["town"].tolist() == ["Oslo", "São Paulo, SP"] * 9
    assert y.tolist() == ["1", "2"] * 9


@pytest.mark.slow
@pytest.mark.parametrize("path", ["table.parquet", "table.xls"])
def test_binary_formats(rng, path):
    table = pd.DataFrame({"size": rng.randn(30), "code": ["007", "A1", "B2"] * 10, "y": rng.randn(30)})
    if path.endswith(".parquet"):
        pytest.importorskip("pyarrow")
        table.to_parquet(path)
    else:
        pytest.importorskip("xlrd")
        workbook = pytest.importorskip("xlwt").Workbook()
        sheet = workbook.add_sheet("data")
        for (row, column), cell in np.ndenumerate(np.vstack([table.columns, table])):
            sheet.write(row, column, cell)
        workbook.save(path)
    x, y = read_samples(path)
    np.testing.assert_allclose(np.c_[x["size"], y], table[["size", "y"]])
    run = train_and_reload(path)
    np.testing.assert_allclose(run.predict(path), run.predict(table), rtol=1e-5)
    with pytest.raises(ValueError, match="sep=';' does not apply"):
        mt.read_table(path, "y", sep=";")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Filled missing")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([f"{index}.5 kg" for index in range(30)], np.arange(30) + 0.5),
        ([f"{index}%" for index in range(27)] + [" 5% ", "NA", None], [*np.arange(27) / 100, 0.05, np.nan, np.nan]),
        ([f"1.{index:03},50 €" for index in range(30)], np.arange(30) + 1000.5),
        ([f"{index}.25" for index in range(30)], np.arange(30) + 0.25),
        (["02134", "10001", "94110"] * 10, ["02134", "10001", "94110"] * 10),
    ],
)
def test_parquet_text_is_parsed_like_csv(cells, expected):
    pytest.importorskip("pyarrow")
    table = pd.DataFrame({"value": cells, "other": np.arange(30) % 3, "y": np.arange(30) % 2})
    table.to_parquet("table.parquet")
    table.to_csv("table.csv", index=False)
    for training_path in "table.parquet", "table.csv":
        np.testing.assert_array_equal(read_samples(training_path)[0]["value"].tolist(), expected)
        run = train_and_reload(training_path)
        for prediction_path in "table.parquet", "table.csv":
            np.testing.assert_array_equal(run.predict(prediction_path), run.predict(table.assign(value=expected)))


@pytest.mark.slow
def test_parquet_text_in_conflicting_units_is_rejected():
    pytest.importorskip("pyarrow")
    table = pd.DataFrame({"value": [f"{index} kg" for index in range(30)], "y": np.arange(30) + 0.5})
    table.to_parquet("train.parquet")
    table.replace("7 kg", "7 lb").to_parquet("mixed.parquet")
    with pytest.raises(ValueError, match="'value' mixes units"):
        mt.read_table("mixed.parquet", "y")
    with pytest.raises(ValueError, match="'7 lb', but the training file had the unit 'kg'"):
        train_and_reload("train.parquet").predict("mixed.parquet")


@pytest.mark.slow
def test_arff_string_attribute_is_parsed_like_csv():
    pytest.importorskip("scipy")
    header = ["@relation r", "@attribute mass string", "@attribute y real", "@data"]
    rows = [f"'{index},125 kg',{index}.5" for index in range(30)]
    x, _ = read_samples(write_lines(header + rows, "a.arff"), decimal=",")
    np.testing.assert_array_equal(x["mass"], np.arange(30) + 0.125)


@pytest.mark.slow
def test_decimal_is_rejected_for_a_typed_file_without_text_columns():
    pytest.importorskip("scipy")
    path = write_lines(["@relation r", "@attribute a real", "@attribute y real", "@data", "1,2"], "a.arff")
    with pytest.raises(ValueError, match="decimal=',' does not apply"):
        mt.read_table(path, "y", decimal=",")


def test_table_schema_is_saved_with_fixed_keys():
    saved = mt.read_table(write_column(["5%", "7%"] * 15), "y").inputs.table_schema
    assert saved == {
        "separator": ";",
        "decimal": ".",
        "encoding": None,
        "sheet": None,
        "has_header": True,
        "has_flags": False,
        "names": ["value", "other", "y"],
        "units": ["%", "", ""],
        "targets": ["y"],
        "na_values": None,
    }
    assert TableSchema.from_dict(saved).to_dict() == saved
    with pytest.raises(ValueError, match="unknown keys: 'quote'"):
        TableSchema.from_dict(saved | {"quote": "'"})


def test_missing_format_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.io.arff", None)
    with pytest.raises(ImportError, match=r"mltoolkit\[formats\]"):
        mt.read_table(write_lines(["@relation r", "@data"], "a.arff"), -1)


def test_distant_workbook_cell_is_rejected_unless_it_is_empty():
    workbook = openpyxl.Workbook()
    for row in [["a", "y"], *([index % 7, index + 0.125] for index in range(30))]:
        workbook.active.append(row)
    workbook.active["XFD9000"].number_format = "0.0"
    workbook.save("table.xlsx")
    np.testing.assert_array_equal(read_samples("table.xlsx", decimal=",")[1], np.arange(30) + 0.125)
    workbook.active["XFD9000"] = "note"
    workbook.save("table.xlsx")
    with pytest.raises(ValueError, match="row 9,000 and column 16,384"):
        mt.read_table("table.xlsx", "y")


def write_idx_set(directory, prefix, label):
    for split in "train", "test":
        for kind, shape in ("images-idx3", (8, 2, 2)), ("labels-idx1", (8,)):
            values = np.arange(np.prod(shape), dtype=np.uint8)
            if split == "test":
                values += 100
            if len(shape) == 1:
                values = values % 2 + label
            content = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes() + values.tobytes()
            (directory / f"{prefix}-{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(content))
            (directory / f"._{prefix}-{split}-{kind}-ubyte.gz").write_bytes(b"metadata")


def test_read_idx_selects_a_set_and_its_test_files(tmp_path):
    write_idx_set(tmp_path, "emnist-digits", 0)
    assert mt.read_idx(tmp_path, validation=0).test.x.ravel().tolist() == list(range(100, 132))
    write_idx_set(tmp_path, "emnist-letters", 5)
    with pytest.raises(ValueError, match=r"'emnist-digits', 'emnist-letters'.*name="):
        mt.read_idx(tmp_path)
    assert mt.read_idx(tmp_path, name="emnist-letters", validation=0).classes.tolist() == [5, 6]


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(file_contents, "MAX_DECOMPRESSED_BYTES", 40)
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(b"1,2\n") * 11)
    with pytest.raises(ValueError, match="expands to more than 40 B"):
        mt.read_table("table.csv.gz", -1)
    write_idx_set(tmp_path, "emnist-digits", 0)
    with pytest.raises(ValueError, match="expands to more than 40 B"):
        mt.read_idx(tmp_path)


def test_dataset_rejects_a_counter_with_sorted_labels(rng):
    x = pd.DataFrame({"visit": np.arange(700, 900, 2), "noise": rng.randn(100)})
    labels = np.repeat(["a", "b"], 50)
    with pytest.raises(ValueError, match="'visit' looks like a counter"):
        mt.Dataset(x, labels)
    assert "visit" in mt.Dataset(x, labels, roles={"visit": "number"}).train.x


@pytest.mark.parametrize("codes", [["007", "7", "A1", "B2", "C3"], [7, 12]])
def test_model_trained_on_a_dataframe_matches_a_file_to_its_categories(rng, codes):
    x = pd.DataFrame({"code": codes * 20})
    run = mt.train(mt.mlp(4), mt.Dataset(x, rng.randn(len(x)), roles={"code": "category"}), epochs=1)
    actual = run.predict(write_lines(["code", "007"], "new.csv"))
    np.testing.assert_array_equal(actual, run.predict(x[:1]))


def test_last_prediction_row_with_only_a_category_is_kept():
    run = train_and_reload(write_column(["New York", "Oslo"] * 15))
    with pytest.warns(UserWarning, match="other"):
        assert len(run.predict(write_lines(["value;other", "Oslo;1", "New York;"], "new.csv"))) == 2


@pytest.mark.parametrize("unit", ["€", "kg", "%"])
def test_column_with_the_other_decimal_mark_is_not_dropped_as_text(tmp_path, unit):
    path = tmp_path / "mixed.csv"
    rows = [f"{index % 7}.25;{index + 10},75 {unit};{index % 11}.5" for index in range(40)]
    path.write_text("\n".join(["size;price;y", *rows]), encoding="utf-8")
    with pytest.raises(ValueError, match=r"'price' has the decimal mark ','"):
        mt.read_table(path, target="y")
    assert mt.read_table(path, target="y", roles={"price": "ignore"}).inputs.shape == (1,)
