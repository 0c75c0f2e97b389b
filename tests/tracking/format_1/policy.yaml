format: 1
max_removed: 0.1
max_shift: 5
require_auto: false
require_schema: false
require_trusted: false
allow_override: false
