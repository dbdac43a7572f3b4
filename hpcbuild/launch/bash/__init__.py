"""An interpreter for the subset of bash that MLPerf run configs use.

It exists so that hpcbuild can read a run config without executing it. These files compute their values with parameter
expansion, arithmetic and conditionals, so parsing NAME=VALUE lines is not enough, and sourcing one in a real bash would
run any command that it contains. The interpreter returns the variables that bash would have set.

The grammar is frozen, so that this package does not grow into a general-purpose shell. Fix any supported form whose
result differs from bash's, but do not add new forms. docs/clusters.md lists the supported syntax.

All other syntax is rejected, even in a branch that is not taken. So is anything whose result depends on more than the
files and the environment.
"""
