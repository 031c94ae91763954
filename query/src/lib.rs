//! SQL over warptrace traces, on Polars.
