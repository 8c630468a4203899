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
  - path: src/store/schema
    lint:
      use:
        - STANDARD
      except:
        # It lies beside the code that reads it, and a stored value is never unspecified.
        - PACKAGE_DIRECTORY_MATCH
        - ENUM_ZERO_VALUE_SUFFIX
