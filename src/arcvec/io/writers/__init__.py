"""Writers of tables, graphs and npz files."""
