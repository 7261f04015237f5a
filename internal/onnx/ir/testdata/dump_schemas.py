"""Writes the operator schemas of onnx, and those of onnxruntime's own domain, as JSON: python dump_schemas.py FILE."""

import json
import sys
from pathlib import Path
from typing import Any

import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema


def operand(parameter: Any, variable: str, constraints: dict[str, list[str]]) -> dict[str, Any]:
    return {
        "Optional": parameter.option.name == "Optional",
        "Repeated": parameter.option.name == "Variadic",
        "Variable": variable,
        "Types": sorted(constraints.get(variable, [variable])),
    }


def attribute(stated: Any, default: onnx.AttributeProto) -> dict[str, Any]:
    values = onnx.helper.get_attribute_value(default) if default.type else []
    values = values if isinstance(values, list) else [values]
    return {"Type": stated.type.name.lower(), "Required": stated.required, "Default": [v.decode() if isinstance(v, bytes) else v for v in values]}


def describe(schema: Any) -> dict[str, Any]:
    standard = isinstance(schema, onnx.defs.OpSchema)
    constraints = {c.type_param_str: list(c.allowed_type_strs) for c in schema.type_constraints}
    return {
        "Name": f"{schema.domain}.{schema.name}" if schema.domain else schema.name,
        "Since": schema.since_version,
        "Deprecated": schema.deprecated,
        "Inputs": [operand(p, p.type_str if standard else p.typeStr, constraints) for p in schema.inputs],
        "Outputs": [operand(p, p.type_str if standard else p.typeStr, constraints) for p in schema.outputs],
        "InputCount": {"Least": schema.min_input, "Most": schema.max_input},
        "OutputCount": {"Least": schema.min_output, "Most": schema.max_output},
        "Attributes": {
            name: attribute(a, a.default_value if standard else onnx.AttributeProto.FromString(a._default_value))
            for name, a in schema.attributes.items()
        },
    }


def main() -> None:
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.domain in ("", "ai.onnx.preview")]
    schemas += [s for s in get_all_operator_schema() if s.domain == "com.microsoft"]
    described = sorted((describe(s) for s in schemas), key=lambda s: (s["Name"], s["Since"]))
    Path(sys.argv[1]).write_text(json.dumps({"NewestOpset": onnx.defs.onnx_opset_version(), "Schemas": described}))


if __name__ == "__main__":
    main()
