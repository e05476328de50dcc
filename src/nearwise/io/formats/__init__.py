"""A file's bytes to cells.

`sources` fetches the bytes and tells their format, and `decoding` makes text of them. `delimited`
(with `separators`) and `workbooks` (with `workbook_size` and `workbook_xml`) give a grid of text.
`typed_files` (with `arrow`, `arff`, `r_data` and `statistical`) name and type their own columns, so
they give a finished table. `streams` and `parquet_batches` cut a long file into pieces.
"""
