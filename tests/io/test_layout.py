import pytest

from nearwise import InputError

HEADER, ROWS = "name,size,cost\n", "a,1,2.5\nb,2,3.5\nc,4,1.5\nd,8,0.5\n"
TABLE = [("a", 1, 2.5), ("b", 2, 3.5), ("c", 4, 1.5), ("d", 8, 0.5)]


@pytest.mark.parametrize(
    "above",
    [
        "Claims 2024\n",
        "Claims 2024,,\n,,\n",
        "\n\n",
        "Report:,Claims\nRun on:,2024-01-31\n\n",
        "Claims, north, by name\n\n",
        "# made by a script, on Monday, at noon\n",
        ",Measures,\n",
        "2024\n",
        "sep=,\n",
    ],
)
def test_what_lies_above_the_header_is_left_out(reading, above):
    table = reading(above + HEADER + ROWS).table
    assert (table.columns, table.rows()) == (["name", "size", "cost"], TABLE)


@pytest.mark.parametrize(
    "below",
    [
        "\n\n",
        ",,\n,,\n",
        "Total,15,8\n",
        "TOTAL:,15,\n",
        ",15,8\n",
        "Grand total,15,8.0\nAverage,3.75,2\n",
        "Total of all claims,15,8\n\nSource: our books, 2024\n",
        "\nConfidential\n",
        "* provisional figures\n",
        "All amounts are in thousands of euros\n",
        "\n(4 rows affected)\n",
        "-----\n",
        "\x1a",
        "Confidential\n",
        "Source: the bureau, 2024\n",
        "Taken from our books, in spring, revised later, final\n",
    ],
)
def test_totals_and_notes_under_the_table_are_left_out(reading, below):
    assert reading(HEADER + ROWS + below).table.rows() == TABLE


@pytest.mark.parametrize(
    "last",
    ["Total,3,9.5", "Total Energies,3,1", "Average,9,9", "e,,", "Created on Monday,5,", ",3,1"],
)
def test_a_last_row_that_may_be_data_is_kept(reading, last):
    assert reading(HEADER + ROWS + last).table.height == 5


def test_a_kept_row_named_total_is_pointed_out(reading):
    (note,) = map(str, reading(HEADER + ROWS + "Total,3,9.5").notes)
    assert "line 6" in note and "--skip-bottom 1" in note


def test_an_ordinary_label_is_no_total_even_if_its_numbers_happen_to_fit(reading):
    assert reading("rating,kids\nAverage,1\nGood,3\nPoor,2\nAverage,2\n").table.height == 4
    assert reading("a,b\n" + "1,-1\n-1,1\n" * 9 + "1,1\n1,1\n").table.height == 20
    assert reading("kind,n\nTotal loss,1\nDent,2\nTotal loss,3\n").table.height == 3
    assert reading("sex,n\nM,1\nF,2\nTotal,3\nM,2\nF,2\nTotal,4\n").table.height == 6


def test_subtotals_that_add_up_are_left_out(reading):
    text = HEADER + "a,1,1\nb,2,2\nNorth total,3,3\nc,4,4\nd,5,5\nSouth total,9,9\nTotal,12,12\n"
    assert reading(text).table["name"].to_list() == list("abcd")


def test_stacked_tables_are_joined_and_rows_keep_their_lines(reading):
    found = reading("North\n" + HEADER + '"a\nA",0,0\n' + ROWS + "\nSouth\n" + HEADER + ROWS)
    assert found.table.rows()[1:] == TABLE + TABLE
    assert [found.place(row) for row in (1, 5)] == ["the table, line 5", "the table, line 12"]


def test_comments_section_titles_and_totals_by_any_name_are_left_out(reading):
    text = HEADER + ROWS * 2 + "# second batch\n" + ROWS + "\nThe south\n" + ROWS + "All,60,32\n"
    assert reading(text).table.rows() == TABLE * 4


def test_unquoted_decimal_commas_are_not_taken_for_row_names(reading):
    with pytest.raises(InputError, match="more cells"):
        reading("name,cost\na,1,5\nb,2,5\n")


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n--,----\n1,a\n2,b\n\n(2 rows affected)\n",
        " id | name \n----+------\n  1 | a\n  2 | b\n(2 rows)\n",
        "+----+---+\n| id | name |\n+----+---+\n|  1 | a |\n|  2 | b |\n+----+---+\n",
        "| id | name |\n|---:|:-----|\n| 1 | a |\n| 2 | b |\n",
    ],
)
def test_the_rules_that_database_clients_draw_are_left_out(reading, text):
    assert reading(text).table.to_dict(as_series=False) == {"id": [1, 2], "name": ["a", "b"]}


def test_a_total_on_top_is_left_out_if_it_adds_up(reading):
    assert reading(HEADER + "Total,15,8\n" + ROWS).table.rows() == TABLE
    assert reading(HEADER + "Total,3,9.5\n" + ROWS).table.height == 5


def test_labels_that_begin_with_a_hash_are_not_comments(reading):
    assert reading("colour,a,b\n#ff0000,1,2\n#00ff00,,\n#0000ff,3,4\n").table.height == 3


def test_the_numbers_that_pandas_gives_unnamed_columns_are_names(reading):
    assert reading(",0,1\n0,0.5,0.2\n1,0.3,0.2\n").table.rows() == [(0, 0.5, 0.2), (1, 0.3, 0.2)]


@pytest.mark.parametrize("rows", [2, 20_000])
def test_a_backslash_may_escape_a_quote(reading, rows):
    text = "n,text\n" + '1.5,"plain"\n' * rows
    assert reading(text + '2,"a \\"b\\", c"\n').table.row(-1) == (2, 'a "b", c')
    assert reading(text + '2,"C:\\"\n').table.row(-1) == (2, "C:\\")


def test_each_omission_is_noted_and_can_be_undone(reading):
    text = "Claims\n" + HEADER + ROWS + "Total,15,8\n"
    title, total = map(str, reading(text).notes)
    assert "line 1 ('Claims')" in title and "line 7 ('Total')" in total
    assert reading(text, skip_bottom=0).table.height == 5
    assert reading(text, skip_top=1, skip_bottom=2, skip_line=3).table.rows() == TABLE[1:3]


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "1,2.5,7\n3,4.5,1\n",
        "a,,\nb,2,3\na,4,5\n",
        "p,x\n" + "e,x\np,y\ne,y\np,x\n" * 5,
        "0,0,0\n" + "1.5,2.5,1\n" * 30,
        "?,1\n" + "a,2\nb,3\n" * 5,
    ],
)
def test_a_file_with_no_header_loses_no_row(reading, text):
    found = reading(text)
    assert found.table.columns[0] == "column 1" and found.table.height == text.count("\n")
    assert "--header" in str(found.notes[0])


@pytest.mark.parametrize(
    "text",
    [
        "land,2019,2020\nA,1.5,2\nB,3,4\n",
        "0,1,2\n0.5,1.5,7\n0.1,0.2,3\n",
        "900,902,octane\n0.1,0.2,88\n",
        "cap,stem\n" + "e,x\np,y\n" * 9,
        ",value\n0,1.5\n1,2.5\n",
        "a,b\n1,2\n",
    ],
)
def test_unusual_names_are_still_a_header(reading, text):
    table = reading(text).table
    assert table.columns[-1] == text.split("\n")[0].split(",")[-1]
    assert table.height == text.count("\n") - 1


def test_names_are_trimmed_and_made_distinct(reading):
    table = reading(',  a ,a,a_2,"b\nc",,\n0,1,2,3,4,,\n').table
    assert table.columns == ["column 1", "a", "a_3", "a_2", "b c"]


def test_a_name_that_polars_would_take_for_a_pattern_is_changed(reading):
    assert reading("*,^a$\n1,2\n").table.row(0, named=True) == {"*_": 1, "^a$_": 2}


def test_blank_rows_within_the_table_are_counted(reading):
    (note,) = map(str, reading(HEADER + ROWS + ",,\n\n" + ROWS + "\n").notes)
    assert "2 blank rows" in note


def test_row_names_without_a_header_cell_do_not_shift_the_columns(reading):
    table = reading('"size" "cost"\n"a" 1 2.5\n"b" 2 3.5\n').table
    assert table.row(0, named=True) == {"column 1": "a", "size": 1, "cost": 2.5}


@pytest.mark.parametrize("rows", [1, 9000])
def test_a_row_with_too_many_cells_is_refused_by_line(reading, rows):
    with pytest.raises(InputError, match=f"line {4 * rows + 2}: .* more cells"):
        reading(HEADER + ROWS * rows + "e,1,200,3.5\n" + ROWS)


def test_a_row_with_too_few_cells_is_pointed_out(reading):
    (note,) = map(str, reading(HEADER + 'z,1,\n"x,y",2\n' + ROWS).notes)
    assert "1 row had fewer than 3 cells, first on line 3" in note


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("x\n1\n\n3\n\n", [1, None, 3]),
        ("x\nAnn Lee\nBo Diddley\n", ["Ann Lee", "Bo Diddley"]),
        ('x,y\n5" nail,1\n3" nail,2\nscrew,3\n', ['5" nail', '3" nail', "screw"]),
        ('y, x\n1, "a, b"\n2, c\n', ["a, b", "c"]),
        ('x,y\n"a;b;c",1\n"d;e;f",2\n', ["a;b;c", "d;e;f"]),
        ("x,y\na;b,1\nc;d,2\n", ["a;b", "c;d"]),
        ("x;y\n1,5;2,5\n3,5;4,5\n", [1.5, 3.5]),
        ("x y\n1,5 2,5\n3,5 4,5\n", [1.5, 3.5]),
        ("  x    y\n  1    2 \n 10   20\n", [1, 10]),
        ("x         y\nAnn Lee   1\nBo        2\n", ["Ann Lee", "Bo"]),
        ("# x y\n1 2\n3 4\n", [1, 3]),
        ("'x','y'\n'1','a'\n", [1]),
        ("x|y\n---|---\n1|2\n3|4\n", [1, 3]),
    ],
)
def test_cells_are_split_where_the_writer_meant(reading, text, values):
    assert reading(text).table["x"].to_list() == values


def test_an_unclosed_quote_is_refused_instead_of_swallowing_rows(reading):
    text = HEADER + '"a,1,2\n' + ROWS
    with pytest.raises(InputError, match=r"line 2: .*--quote none"):
        reading(text)
    assert reading(text, quote="none").table.height == 5


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b" \n,,\n", "is empty"),
        (HEADER, "no rows of data"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding utf-16-le"),
        (b"%PDF-1.7\n", "a PDF document"),
        (b"<html><table>", "a web page"),
        (b"\x1f\x8b\x08 broken", "not a readable gzip file"),
        (b"PK\x03\x04 broken", "not a readable workbook"),
    ],
)
def test_what_is_not_a_table_is_named(reading, contents, message):
    with pytest.raises(InputError, match=message):
        reading(contents)


def test_another_encoding_can_be_given(reading):
    assert reading("a,b\nŁódź,1\n".encode("cp1250"), encoding="cp1250").table.item(0, 0) == "Łódź"


def test_a_guess_at_a_legacy_encoding_is_told(reading):
    mixed = "town,n\nZürich,1\n".encode() + b"\xe9x,2\n"
    assert "not valid UTF-8, so it was read as cp1252" in str(reading(mixed).notes[0])
    with pytest.raises(InputError, match="byte 0xe9 in position 17"):
        reading(mixed, encoding="utf-8")
    assert reading(mixed, encoding="cp1252").notes == []


def test_windows_1252_that_holds_utf8_by_chance_is_read(reading):
    text = "town,n\n" + "Zürich,1\n" * 20 + "„Fuß“,2\n"
    assert reading(text.encode("cp1252")).table.item(-1, 0) == "„Fuß“"


LONG = [(f"n{row}", row * row % 17, row / 4 + 0.125) for row in range(20)]
LINES = "".join("{},{},{}\n".format(*row) for row in LONG)


@pytest.mark.parametrize(
    "above",
    [
        "latitude,longitude,height\n52.5,13.4,38\n\n",
        "Station,Oxford,UK\nNorth,51.7,1\nWest,1.2,2\n\n",
        "source,place,height\n7,Oxford,38\n",
        "# a long licence\n#\n" * 200,
        "A,B,C\n",
    ],
    ids=["table", "pairs", "no blank", "comments", "letters"],
)
def test_the_table_is_the_longest_run_of_lines(reading, above):
    found = reading(above + HEADER + LINES)
    assert (found.table.columns, found.table.rows()) == (["name", "size", "cost"], LONG)
    assert [note.kind for note in found.notes] == ["titles"]


@pytest.mark.parametrize(
    ("below", "kind"),
    [
        ("\nregion,count,share\nNorth,3,0.4\nSouth,4,0.6\n", "other_table"),
        (",,\nBy year,,\n,,\nyear,low,high,mid\n2001,3,4,5\n\nx,y,z\n1,2,3\n", "other_table"),
        (",,\nMean,7.4,2.5\nStd. Dev.,5.6,1.5\nMaximum,16,4.9\n", "totals"),
        ("\nSpecial value\n:,not available\n", "totals"),
    ],
)
def test_other_tables_and_statistics_below_are_left_out(reading, below, kind):
    found = reading(HEADER + LINES + below)
    assert (found.table.rows(), [note.kind for note in found.notes]) == (LONG, [kind])


@pytest.mark.parametrize("line", ["x,absent,sick\n", "\nx,none,none\n", "\nName,Size,price\n"])
def test_a_line_of_words_among_the_data_starts_no_table(reading, line):
    for text in (ROWS + line + LINES, LINES + line + ROWS):
        with pytest.raises(InputError, match="--skip-line"):
            reading(HEADER + text)


@pytest.mark.parametrize("town", ["Leeds", "New York"])
def test_blank_cells_of_aligned_columns_are_found_by_their_place(reading, town):
    rows = [[town if row % 2 else "Bath", row * 7, row + 0.5, 99 - row * 5] for row in range(20)]
    rows[3][1] = rows[8][2] = rows[11][3] = rows[12][0] = None
    cells = [["" if cell is None else cell for cell in row] for row in rows]
    lines = ("{:<9} {:>5} {:>6} {:>5}".format(*row) for row in [["town", *"abc"], *cells])
    assert reading("\n".join([*lines, "Secret"])).table.rows() == list(map(tuple, rows))


def test_a_short_line_is_refused_where_the_spaces_keep_no_columns(reading):
    with pytest.raises(InputError, match="line 4: the row has fewer cells"):
        reading("a b c\n1 2 3\n4 5 6\n7 9\n1 5 2\n")


def test_the_marks_of_statistical_offices_are_missing_numbers(column):
    assert column(["1.5", ":", "…", "2"]) == [1.5, None, None, 2]


def test_a_row_of_units_may_have_only_one_among_dashes(reading):
    found = reading(HEADER + ",-,$\n" + LINES)
    assert (found.table.rows(), [note.kind for note in found.notes]) == (LONG, ["units_row"])


def test_the_last_comment_may_name_the_columns(reading):
    table = reading("# about it\n" * 30 + "# name size cost\n" + LINES.replace(",", " ")).table
    assert (table.columns, table.rows()) == (["name", "size", "cost"], LONG)


def test_the_names_of_an_index_may_lie_under_a_header_of_merged_groups(reading):
    table = reading(",,Sales,,Cost,\n,,low,high,net,all\nkind,n,,,,\n" + "a,1,2,3,4,5\n" * 9).table
    assert (table.columns, table.height) == (["kind", "n", "low", "high", "net", "all"], 9)


def test_a_lone_quote_at_the_end_of_a_long_file_is_placed(reading):
    with pytest.raises(InputError, match="line 30002: a cell opens with a quote"):
        reading("a,b\n" + "1234,5678\n" * 30_000 + '"')
