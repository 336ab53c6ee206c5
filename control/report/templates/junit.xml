<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="brownout">
  <testsuite name="{{ run.scenario.id }}" tests="{{ cases.len() }}" failures="{{ self.count("failure") }}" errors="{{ self.count("error") }}" skipped="{{ self.count("skipped") }}" time="{{ cases[0].seconds }}">
    <properties>
      <property name="run" value="{{ run.id }}"/>
      <property name="version" value="{{ run.scenario.version }}"/>
      <property name="environment" value="{{ run.environment }}"/>
    </properties>
    {%- for case in cases %}
    <testcase classname="{{ run.scenario.id }}" name="{{ case.name }}" time="{{ case.seconds }}">
      {%- if let Some(element) = case.element %}
      <{{ element }} message="{{ case.message }}">{{ case.message }}</{{ element }}>
      {%- endif %}
    </testcase>
    {%- endfor %}
    <system-out>{{ text }}</system-out>
  </testsuite>
</testsuites>
