"""Reports: single HTML files that work offline."""

from rocstream.present.plot import plot_extra

with plot_extra():
    from rocstream.present.report.comparison import write_comparison
    from rocstream.present.report.evaluation import write_evaluation

__all__ = ["write_comparison", "write_evaluation"]
