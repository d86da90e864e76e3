"""The MLDA graph, and the algorithms that read geometry from it: long straight edges and shortest curves."""
