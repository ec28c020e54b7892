from .markers.field import MarkerField as MarkerField
