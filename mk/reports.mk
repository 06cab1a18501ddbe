# What the store and the reports add to the build.

LIBRARIES += nettle
