from tilesat.records.log import Log, Trial, parse

__all__ = ["Log", "Trial", "parse"]
