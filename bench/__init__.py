"""Benchmarks against the fastest peers. docs/performance.md says how to run them.

test_speed → suites → targets, real_data, sweeps
                                         what is timed
           → worker → programs → libraries → ours
                                         who is timed, each in a process of its own
           → judge                       whether the answer was right
results → tables → publish               the stored times, and what is made of them

datasets and other_rows make the data. Every other module is a script of its own.
"""
