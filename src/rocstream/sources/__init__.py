"""From files, frames and streams to Arrow batches of the wanted columns."""
