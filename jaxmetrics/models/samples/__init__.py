"""The rows that a fit uses, in memory or in batches, and the options that describe their dependence."""
