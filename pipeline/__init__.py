"""Tables in, tables out. Knows neither Prefect nor any model."""
