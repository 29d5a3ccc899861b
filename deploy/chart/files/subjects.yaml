# What each user of the bundled NATS may do. SELF stands for the user's name, which is also its service's.

rights:
  # Replies go to random subjects, and only their user can subscribe to those.
  ask:
    publish: [_INBOX.>, $JS.API.STREAM.INFO.*, $JS.API.STREAM.MSG.GET.FLEETWAKE_STATE]
    subscribe: [_INBOX.SELF.>]
  read-state:
    publish:
      - $JS.API.CONSUMER.CREATE.FLEETWAKE_STATE
      - $JS.API.CONSUMER.MSG.NEXT.FLEETWAKE_STATE.*
      - $JS.API.CONSUMER.DELETE.FLEETWAKE_STATE.*
      - $JS.API.CONSUMER.CREATE.KV_fleetwake-leases
      - $JS.API.CONSUMER.MSG.NEXT.KV_fleetwake-leases.*
      - $JS.API.CONSUMER.DELETE.KV_fleetwake-leases.*
      - fleetwake.vouch
  # What `status`, `explain` and `history` need besides.
  inspect:
    publish:
      - $JS.API.CONSUMER.CREATE.FLEETWAKE_HISTORY
      - $JS.API.CONSUMER.MSG.NEXT.FLEETWAKE_HISTORY.*
      - $JS.API.CONSUMER.DELETE.FLEETWAKE_HISTORY.*
      - $JS.API.STREAM.MSG.GET.FLEETWAKE_HISTORY
      - $JS.API.INFO
      - fleetwake.status
  # A replica of any service fences one that has died, whichever service that was.
  work:
    publish:
      - $KV.fleetwake-leases.replica.*
      - $KV.fleetwake-leases.owner.SELF.>
      - fleetwake.alive.*
      - fwh.*.decision
    subscribe: [fleetwake.alive.*, fleetwake.status]
  manage-streams:
    publish:
      - $JS.API.STREAM.CREATE.*
      - $JS.API.STREAM.UPDATE.*
      - $JS.API.STREAM.PURGE.*
      - $KV.fleetwake-leases.claim
      - fleetwake.status
  write-log:
    publish: [fw.>, fwh.>, $JS.API.STREAM.MSG.DELETE.FLEETWAKE_STATE, fleetwake.trace]
    subscribe: [fleetwake.vouch, fleetwake.trace]
  reserve:
    publish: [fw.g.promise.*]
  use-tunnels:
    publish: [fleetwake.tunnel.*.agent.*]
    subscribe: [fleetwake.tunnel.*.hub.*]
  admit-agents:
    publish: [$SYS._INBOX.>]
    subscribe: [$SYS.REQ.USER.AUTH]

users:
  # The services' init containers.
  init: [ask, manage-streams]
  watcher: [ask, read-state, inspect, work, manage-streams, write-log, use-tunnels, admit-agents]
  detector: [ask, read-state, work]
  scheduler: [ask, read-state, work, reserve]
  renderer: [ask, read-state, work]
  executor: [ask, read-state, work, use-tunnels]
  aggregator: [ask, read-state, work]
  api: [ask, read-state, inspect, use-tunnels]
