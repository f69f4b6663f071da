"""Reading tables of any format into typed columns."""
