"""Does a small audit's interval hold the AUC that an audit of 4,000 such people finds?

Each left-out population is audited whole, and in small parts that share nobody.
"""

import numpy as np
from public_data import LEFT_OUT, load, parser_for, population, print_table, protector

from aspecd_fr.audit.leakage import unbalanced_leaks
from aspecd_fr.audit.population import sample

SIZES, PARTS = (60, 150, 400, 1000, 2000), 4


def main(data, modules):
    found = {size: [] for size in SIZES}
    for source in LEFT_OUT:
        own, whole = protector(modules, source), population(data, source)

        def aucs(people, own=own):
            module = own.modules.module(own.suppress)
            leaks = unbalanced_leaks(people, np.asarray(own(people.raw)), module)[0]
            return {name: leak.auc for name, leak in leaks.items()}

        large = aucs(whole)
        for size in SIZES:
            for start in range(0, whole.size - size + 1, size)[:PARTS]:
                part = sample(load(data, "more"), whole.rows[start : start + size], source, 0)
                found[size] += [(auc, large[name].value) for name, auc in aucs(part).items()]
    rows = [
        [
            f"{size:,}",
            f"{np.mean([small.value for small, _ in own]):.2f}",
            f"{np.mean([small.high for small, _ in own]):.2f}",
            f"{np.mean([large for _, large in own]):.2f}",
            f"{sum(small.low <= large <= small.high for small, large in own)} of {len(own)}",
        ]
        for size, own in found.items()
    ]
    header = [
        "people",
        "measured AUC",
        "its upper end",
        "the large audit's",
        "intervals that hold it",
    ]
    print_table("Small audits, as means over populations and attributes", header, rows)


if __name__ == "__main__":
    main(**vars(parser_for(__doc__).parse_args()))
