"""The built-in reducers. `tritensor.reduction.statistics` gives them their names and dtypes."""
