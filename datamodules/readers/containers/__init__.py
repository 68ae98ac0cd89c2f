"""Archives, tables and JSON, whatever they hold."""
