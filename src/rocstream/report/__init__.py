"""Reports: single HTML files that work offline."""

from rocstream.plot import plot_extra

with plot_extra():
    from rocstream.report.comparison import write_comparison
    from rocstream.report.evaluation import write_evaluation

__all__ = ["write_comparison", "write_evaluation"]
