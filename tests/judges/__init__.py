"""The program under test and the programs that judge it, for the tests and the benchmarks alike."""
