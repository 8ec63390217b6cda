"""The verbs. Each is one file, whose function hands `driver.run_job` a way to make its `Verb`."""
