"""
The Python side of `repository/export/`. Each exporter is a module with `convert(request) -> result`, both JSON.
Its caller compares the export with the original, so nothing here is trusted to be right.
"""
