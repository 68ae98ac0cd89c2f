"""The LightningModules. `CaptionerModule` trains any captioner, and a paper's module adds only what
is its own, such as the weights of its loss terms. `EvaluatedModule` has the evaluation steps."""
