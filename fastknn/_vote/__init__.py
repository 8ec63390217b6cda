"""The vote among neighbours, for every classifier."""
