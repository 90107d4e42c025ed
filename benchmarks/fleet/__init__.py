"""Load, fault and soak checks of the live system. All traffic stays on loopback or in namespaces made here."""
