"""The ways in which people write that a value is missing."""

# As Excel writes them in English, then German, French, Spanish, Portuguese, Italian and Dutch.
_SHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#SPILL!", "#CALC!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOMBRE!", "#NOM?", "#N/D", "#¡DIV/0!"),
    *("#¡VALOR!", "#¡REF!", "#¡NUM!", "#¿NOMBRE?", "#VALOR!", "#NÚM!", "#NOME?", "#VALORE!"),
    *("#RIF!", "#N/B", "#DEEL/0!", "#WAARDE!", "#VERW!", "#GETAL!", "#NAAM?"),
)
# Case matters among labels: Na is sodium and Nan a name.
MISSING_LABELS = frozenset(
    ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N", *_SHEET_ERRORS)
)
_WORDS = ("na", "n/a", "n.a.", "nan", "nat", "null", "missing")
# Minitab's missing value, and what Fortran and Excel print for a number that is too wide to show.
STARS = frozenset(("*", "**", *(mark * count for mark in "*#" for count in range(3, 31))))
MISSING_NUMBERS = MISSING_LABELS | {
    *STARS,
    *(".", "..", "...", "…", ":", "-", "--", "---", "–", "—", "NaT"),
    *("0000-00-00", "0000-00-00 00:00:00"),  # MySQL's
    *(spell(word) for word in _WORDS for spell in (str.lower, str.upper, str.title)),
}
