"""The card that goes beside a module file: what it was fitted to, and what was measured."""

from aspecd_fr.thresholds.rates import VERIFY_FMR, Rates
from aspecd_fr.training.train import Training


def write_card(training: Training, command: str, credit: str) -> str:
    modules = training.modules
    levels = [modules.at_privacy(privacy) for privacy in modules.privacies]
    fitted = training.fitted.undamaged()
    lines = [
        f"# `{modules.method}` modules for `{modules.recogniser.name}`",
        "",
        f"- Version {modules.version} of the method.",
        f"- Recogniser digest: `{modules.recogniser.digest}`",
        *(f"- Modules digest at {level.privacy} privacy: `{level.digest}`" for level in levels),
        f"- Fitted to {len(fitted):,} templates of {fitted.size:,} people, and "
        f"{len(training.fitted) - len(fitted):,} of spoilt photos.",
        f"- Data: {credit}",
        "",
        "```sh",
        command,
        "```",
        "",
        "## Thresholds",
        "",
        f"These were measured on {modules.raw_rates.people:,} people who were kept out of the fit.",
        f"Each cell gives the cosine that 1 in {1 / VERIFY_FMR:,.0f} impostors of the same gender",
        "and ethnicity reach, for ordinary faces. In brackets is the share of genuine pairs that",
        "it misses, in the easiest population and in the hardest.",
        "",
        f"| suppress | {' | '.join(modules.privacies)} |",
        "|---" * (1 + len(levels)) + "|",
    ]
    for profile in [(), *modules.profiles]:
        cells = (_cell(level.rates(profile)) for level in levels)
        lines.append(f"| {','.join(profile) or 'none'} | {' | '.join(cells)} |")
    lines += ["", "`aspecd-fr audit` measures what the modules leak about your own people.", ""]
    return "\n".join(lines)


def _cell(rates: Rates) -> str:
    threshold = rates.alike.threshold(VERIFY_FMR)
    misses = (rates.miss_rate(threshold, easiest) for easiest in (True, False))
    shown = dict.fromkeys("not measured" if rate is None else f"{rate:.0%}" for rate in misses)
    return f"{threshold:.3f} ({' to '.join(shown)})"
