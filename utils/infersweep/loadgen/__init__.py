"""The load generator. Only `api.benchmark_endpoint` is public.

A benchmark makes `prompts`, spools them as request bodies (`request_queue`), and has `workers` deliver them: in each, a
`schedule` decides when a request leaves, a `client` moves the bytes and a `reply` reads them. The outcomes become
`metrics` and a `verdict`.
"""
