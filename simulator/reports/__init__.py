"""From finished runs to one HTML page, with each table and figure also in files of its own."""
