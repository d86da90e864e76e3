"""A wedgelet codec for cartoons: sub-pixel lines, anti-aliased edges, leaves predicted from causal neighbours.

Encoding is rate_control -> encoder -> search -> mode_decision -> symbols -> streams -> container, and `decoder` inverts
it. Both directions use `leaves` and `prediction`, whose integer arithmetic decodes to the same image on every machine.
"""
