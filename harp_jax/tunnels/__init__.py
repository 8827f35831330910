"""Path search, the tunnel table and its segments, and the operators over them."""
