version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # Methods on an experiment return the Experiment, as Google's AIPs have it.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
