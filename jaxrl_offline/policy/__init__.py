"""A trained policy: loading it, acting, recommending actions for a table, and exporting."""
