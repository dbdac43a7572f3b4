"""Works out which GPU code runs on which GPU, and with which driver."""
