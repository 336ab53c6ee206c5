<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="brownout">
  <testsuite name="{{ name }}" tests="{{ cases.len() }}" failures="{{ self.count("failure") }}" errors="{{ self.count("error") }}" skipped="{{ self.count("skipped") }}" time="{{ cases[0].seconds }}">
    <properties>
      {%- for (property, value) in properties %}
      <property name="{{ property }}" value="{{ value }}"/>
      {%- endfor %}
    </properties>
    {%- for case in cases %}
    <testcase classname="{{ name }}" name="{{ case.name }}" time="{{ case.seconds }}">
      {%- if let Some(element) = case.element %}
      <{{ element }} message="{{ case.message }}">{{ case.message }}</{{ element }}>
      {%- endif %}
    </testcase>
    {%- endfor %}
    <system-out>{{ text }}</system-out>
  </testsuite>
</testsuites>
