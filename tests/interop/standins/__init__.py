"""Small servers in place of services that tests cannot reach. Each keeps a record of the work that it did."""
