"""The one fitter behind `steerable_pod`, written against `LieGroup` and `FieldAction`. See docs/method.md."""
