"""From grounded sentences to scores: the one `Evaluator`, and the one `Result`."""
