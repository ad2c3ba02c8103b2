"""The executor: launch, measure, record, resume. Internal."""
