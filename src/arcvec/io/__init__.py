"""Input and output: build graphs from files and other libraries' objects, and write embeddings and tables to files.

`reader.read_graph` is the entry point. A file passes through `content` (bytes), `detection` (format, dialect and column
roles) and `formats` (parsing); an in-memory object passes through `objects`. Both produce `edge_columns.Edges`, from
which the `Graph` is built. `nodes` reads node tables. `vectors` and `writers` write the outputs.
"""
