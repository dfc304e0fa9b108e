<?xml version="1.0"?>
<net name="sample" version="11">
  <layers>
    <layer id="0" name="image" type="Parameter" version="opset1">
      <data shape="1,2,8,9" element_type="f32"/>
      <output><port id="0" precision="FP32"><dim>1</dim><dim>2</dim><dim>8</dim><dim>9</dim></port></output>
    </layer>
    <layer id="1" name="stem" type="MaxPool" version="opset1">
      <data strides="2, 2" pads_begin="1, 1" pads_end="1, 1" kernel="3, 3" rounding_type="floor" auto_pad="explicit"/>
      <input><port id="0" precision="FP32"><dim>1</dim><dim>2</dim><dim>8</dim><dim>9</dim></port></input>
      <output><port id="1" precision="FP32"><dim>1</dim><dim>2</dim><dim>4</dim><dim>5</dim></port></output>
    </layer>
    <layer id="2" name="smooth" type="AvgPool" version="opset1">
      <data kernel="3, 2" strides="1, 1" pads_begin="1, 0" pads_end="1, 0" exclude-pad="true" auto_pad="explicit" rounding_type="floor"/>
      <input><port id="0" precision="FP32"><dim>1</dim><dim>2</dim><dim>4</dim><dim>5</dim></port></input>
      <output><port id="1" precision="FP32"><dim>1</dim><dim>2</dim><dim>4</dim><dim>4</dim></port></output>
    </layer>
    <layer id="3" name="size" type="Const" version="opset1">
      <data element_type="i64" shape="2" offset="0" size="16"/>
      <output><port id="0" precision="I64"><dim>2</dim></port></output>
    </layer>
    <layer id="4" name="head" type="AdaptiveAvgPool" version="opset8">
      <input>
        <port id="0" precision="FP32"><dim>1</dim><dim>2</dim><dim>4</dim><dim>4</dim></port>
        <port id="1" precision="I64"><dim>2</dim></port>
      </input>
      <output><port id="2" precision="FP32"><dim>1</dim><dim>2</dim><dim>1</dim><dim>1</dim></port></output>
    </layer>
    <layer id="5" name="features" type="Result" version="opset1">
      <input><port id="0" precision="FP32"><dim>1</dim><dim>2</dim><dim>1</dim><dim>1</dim></port></input>
    </layer>
  </layers>
  <edges>
    <edge from-layer="0" from-port="0" to-layer="1" to-port="0"/>
    <edge from-layer="1" from-port="1" to-layer="2" to-port="0"/>
    <edge from-layer="2" from-port="1" to-layer="4" to-port="0"/>
    <edge from-layer="3" from-port="0" to-layer="4" to-port="1"/>
    <edge from-layer="4" from-port="2" to-layer="5" to-port="0"/>
  </edges>
</net>
