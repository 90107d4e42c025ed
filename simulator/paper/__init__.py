"""The paper's experiments: which runs each table and figure needs, and running them."""
