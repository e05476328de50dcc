"""Write the SIMULATED house sales, production lots and motor policies that the manual uses.

    python examples/make_tables.py FOLDER

No row describes a real house, lot or person.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl


def sales(rows: int) -> dict[str, pl.DataFrame]:
    """Prices that depend on the house and its distance from the centre, and rise 0.6% a month."""
    random = np.random.default_rng(0)
    north, east = random.normal(0, 2.5, (2, rows))  # km from the centre
    kind = random.choice(["house", "townhouse", "flat"], rows, p=[0.55, 0.2, 0.25])
    area = random.lognormal(np.where(kind == "flat", 4.3, 4.9), 0.25).round()
    built = random.integers(1920, 2021, rows)
    day = np.sort(random.integers(0, 900, rows))
    price = (
        20_000
        * area**0.75
        * np.where(kind == "house", 1.15, 1)
        * np.exp((built - 1970) / 500 - np.hypot(north, east) / 12 + 0.006 * day / 30)
        * random.lognormal(0, 0.06, rows)
    )
    table = pl.DataFrame(
        {
            "ref": [f"S{number:04}" for number in range(1, rows + 1)],
            "sold": np.datetime64("2022-01-01") + day,
            "lat": (-37.8 + north / 111).round(4),
            "lon": (145 + east / 88).round(4),
            "kind": kind,
            "area": area.astype(int),
            "built": built,
            "price": price.round(-3).astype(int),
        }
    )
    return {"sales": table[:-3], "to-value": table[-3:].drop("price")}


def lots(rows: int) -> dict[str, pl.DataFrame]:
    """A yield that peaks at a heat of 72 and a speed of 3. Pressure has always followed heat."""
    random = np.random.default_rng(0)
    heat, speed = random.normal(70, 4, rows).round(1), random.uniform(1, 7, rows).round(1)
    supplier = random.choice(["A", "B", "C"], rows)
    expected = 95 - (heat - 72) ** 2 / 8 - (speed - 3) ** 2 / 2 - 3 * (supplier == "B")
    result = random.normal(expected).round(1)
    table = pl.DataFrame(
        {
            "lot": [f"L{number:03}" for number in range(1, rows + 1)],
            "heat": heat,
            "pressure": random.normal(heat / 10, 0.1).round(2),
            "speed": speed,
            "supplier": supplier,
            "yield": result,
            "grade": np.array(["fail", "retest", "pass"])[np.digitize(result, [85, 88])],
        }
    )
    return {"lots": table[:-40], "today": table[-40:].drop("yield", "grade")}


def policies(rows: int) -> dict[str, pl.DataFrame]:
    """Young drivers of powerful cars claim four times what the tariff expects."""
    random = np.random.default_rng(0)
    age, power = random.integers(18, 80, rows), random.integers(40, 200, rows)
    years = random.uniform(0.1, 1, rows).round(2)
    tariff = 0.15 * np.exp((45 - age) / 60 + (power - 100) / 300) * years
    claims = random.poisson(tariff * np.where((age < 30) & (power > 140), 4, 1))
    table = pl.DataFrame(
        {
            "age": age,
            "power": power,
            "zone": random.choice(["north", "south"], rows),
            "years": years,
            "tariff": tariff.round(5),
            "claims": claims,
        }
    )
    past, future = table[: rows * 3 // 4], table[rows * 3 // 4 :]
    quotes = future.select("age", "power", "zone").head(100)
    return {"policies": past, "next-year": future, "quotes": quotes}


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    folder.mkdir(parents=True, exist_ok=True)
    tables = sales(1003) | lots(640) | policies(12_000)
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    print(f"Wrote {', '.join(f'{name}.csv' for name in tables)} to {folder}. All are simulated.")
