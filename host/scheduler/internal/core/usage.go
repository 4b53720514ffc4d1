package core

// MeterAll tells the meter at once of each pod's present quota, which it otherwise hears of a moment after quotas change.
func (c *Core) MeterAll() {
	for uid := range c.Latest {
		c.meter(uid)
	}
}
