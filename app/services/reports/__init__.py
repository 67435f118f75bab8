"""Reports, comparisons and exports of a run."""
