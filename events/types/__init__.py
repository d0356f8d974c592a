"""Every event type. To change one's shape, raise its `version` and add an upcast to the codec."""

from swarmlog.events.types.base import *
from swarmlog.events.types.calls import *
from swarmlog.events.types.forging import *
from swarmlog.events.types.lifecycle import *
from swarmlog.events.types.models import *
from swarmlog.events.types.navigation import *
from swarmlog.events.types.policies import *
from swarmlog.events.types.state import *
from swarmlog.events.types.turns import *
from swarmlog.events.types.workflows import *
