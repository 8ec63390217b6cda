"""The suites that `--suite` chooses from. Each maps the title of a table to its cases."""

from . import real_data, sweeps, targets

SUITES = {
    "targets": targets.TARGETS,
    "levels": targets.LEVELS,
    "real": real_data.TABLES,
    "auto": {"auto against each forced method": sweeps.AUTO},
    "sweep": {"Wide sweep": sweeps.WIDE},
}
